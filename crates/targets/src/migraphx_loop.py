import migraphx
import numpy
from transformers import GenerationConfig, WhisperProcessor


class Whisper:
    def __init__(self, folder: str) -> None:
        self.processor = WhisperProcessor.from_pretrained(folder)
        self.settings = GenerationConfig.from_pretrained(folder)
        self.programs = {}
        for name in ("encoder_model", "cross_kv", "decoder_step"):
            self.programs[name] = migraphx.parse_onnx(f"{folder}/{name}.onnx")
            self.programs[name].compile(migraphx.get_target("gpu"))

    def run(self, name: str, feed: dict) -> list:
        return [numpy.array(result) for result in self.programs[name].run(feed)]

    def transcribe(self, samples: numpy.ndarray, prompt: list) -> str:
        """None in the prompt stands for the language, which is then detected."""
        settings, tokens = self.settings, list(prompt)
        mel = numpy.ascontiguousarray(self.processor(samples, sampling_rate=16000).input_features)
        (hidden,) = self.run("encoder_model", {"input_features": mel})
        cross = self.run("cross_kv", {"encoder_hidden_states": hidden})
        names = [f"{part}.{layer}" for layer in range(len(cross) // 2) for part in ("key", "value")]
        shape = self.programs["decoder_step"].get_parameter_shapes()["self_key.0"].lens()
        caches = [numpy.zeros(shape, cross[0].dtype)] * len(names)
        feed = {f"cross_{name}": array for name, array in zip(names, cross)}
        for at in range(shape[2]):
            feed |= {f"self_{name}": array for name, array in zip(names, caches)}
            feed |= {"token": numpy.array([[tokens[at]]], "int32"), "position": numpy.array([at], "int32")}
            (logits,), *caches = self.run("decoder_step", feed)
            if at + 1 == len(tokens):
                logits[settings.suppress_tokens or []] = -numpy.inf
                tokens.append(int(logits.argmax()))
                if tokens[-1] == settings.eos_token_id:
                    break
            elif tokens[at + 1] is None:
                tokens[at + 1] = max(settings.lang_to_id.values(), key=logits.item)
        return self.processor.decode(tokens, skip_special_tokens=True)
