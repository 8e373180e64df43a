//! Layers that a library other than PEFT has wrapped in modules of its own. Their weights would seem to be missing.

use std::collections::BTreeMap;

use wgc_ir::Constant;

/// Every linear layer and convolution, which are what adapters wrap.
const LAYERS: [&str; 8] = [".q_proj.", ".k_proj.", ".v_proj.", ".out_proj.", ".fc1.", ".fc2.", ".conv1.", ".conv2."];
const SPEECHBRAIN_MODULES: [&str; 4] =
    [".pretrained_module.", ".pretrained_linear.", ".adapter_down_proj.", ".adapter_up_proj."];

/// The refusal of a model with these tensors, if SpeechBrain has adapted it.
pub(crate) fn speechbrain<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<String> {
    let name = names.find(|name| SPEECHBRAIN_MODULES.iter().any(|module| name.contains(module)))?;
    Some(format!(
        "holds SpeechBrain's adapters, such as {name}, which wgc cannot merge: the file does not say their scale. \
         Add each LoRA's update to its layer's weight, and save the plain model"
    ))
}

/// The refusal of a model in which a layer has no weight of its own, but a module inside it has.
pub(crate) fn unknown(weights: &BTreeMap<String, Constant>) -> Option<String> {
    weights.keys().find_map(|name| {
        let layer = &name[..LAYERS.iter().find_map(|layer| Some(name.find(layer)? + layer.len() - 1))?];
        let is_wrapped = name.ends_with(".weight") && !weights.contains_key(&format!("{layer}.weight"));
        is_wrapped.then(|| {
            format!(
                "wraps the layer {layer} in a module that wgc does not know ({name}). \
                 Merge or remove the wrappers, and save the plain model"
            )
        })
    })
}
