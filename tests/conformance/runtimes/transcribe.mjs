// Transcribes with transformers.js, in Node or in a page. `library` is that package, and `job` says what to do.
export async function transcribe(library, job, bytes) {
  const run = await library.pipeline("automatic-speech-recognition", job.model, { dtype: job.dtype });
  const seconds = [];
  let result;
  for (let turn = 0; turn < job.turns; turn++) {
    const start = performance.now();
    result = await run(new Float32Array(bytes), { language: "en", ...job.options });
    seconds.push((performance.now() - start) / 1000);
  }
  await run.dispose();
  return { ...result, seconds };
}
