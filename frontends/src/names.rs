//! Finds Whisper among a file's tensors, under any prefix and in either spelling.

/// The parts of a name that OpenAI spells differently: Hugging Face's, then OpenAI's. Dots mark the boundaries.
const SPELLINGS: [(&str, &str); 17] = [
    (".layers.", ".blocks."),
    (".self_attn.", ".attn."),
    (".self_attn_layer_norm.", ".attn_ln."),
    (".encoder_attn.", ".cross_attn."),
    (".encoder_attn_layer_norm.", ".cross_attn_ln."),
    (".q_proj.", ".query."),
    (".k_proj.", ".key."),
    (".v_proj.", ".value."),
    (".out_proj.", ".out."),
    (".fc1.", ".mlp.0."),
    (".fc2.", ".mlp.2."),
    (".final_layer_norm.", ".mlp_ln."),
    ("encoder.layer_norm.", "encoder.ln_post."),
    ("decoder.layer_norm.", "decoder.ln."),
    (".embed_tokens.", ".token_embedding."),
    ("encoder.embed_positions.weight", "encoder.positional_embedding"),
    ("decoder.embed_positions.weight", "decoder.positional_embedding"),
];

pub(crate) const EMBEDDING: &str = "decoder.embed_tokens.weight";
pub(crate) const OUTPUT: &str = "proj_out.weight";

/// A checkpoint's name for a weight that has either spelling.
pub(crate) fn canonical(name: &str) -> String {
    SPELLINGS.iter().fold(name.into(), |name: String, (ours, openai)| name.replace(openai, ours))
}

/// Where a model lies among other tensors.
pub(crate) struct Root {
    pub(crate) prefix: String,
    /// The file was saved from the encoder itself, so no name says `encoder.`.
    bare_encoder: bool,
}

impl Root {
    /// Every model among `names`, known by its first convolution.
    pub(crate) fn find<'a>(names: impl Iterator<Item = &'a String> + Clone) -> Vec<Self> {
        let before = |suffix: &str, bare_encoder| {
            let prefixes = names.clone().filter_map(|name| name.strip_suffix(suffix));
            let whole = prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('.'));
            whole.map(|prefix| Self { prefix: prefix.into(), bare_encoder }).collect::<Vec<_>>()
        };
        // The first with a match wins. The later ones let a model that lacks that convolution be told so.
        let landmarks = [
            ("encoder.conv1.weight", false),
            ("encoder.conv2.weight", false),
            ("ln_post.weight", true),
            ("embed_positions.weight", true),
        ];
        let mut found = landmarks.into_iter().map(|(suffix, bare)| before(suffix, bare));
        let mut roots = found.find(|roots| !roots.is_empty()).unwrap_or_default();
        roots.retain(|root| {
            !root.bare_encoder || names.clone().any(|name| *name == root.prefix.clone() + "conv1.weight")
        });
        roots
    }

    /// The checkpoint's name for a stored tensor, unless that lies outside the model.
    pub(crate) fn weight_name(&self, stored: &str) -> Option<String> {
        // The output matrix belongs to a module around the model, however many wrappers lie between them.
        if stored.strip_suffix(OUTPUT).is_some_and(|outer| self.prefix.starts_with(outer)) {
            return Some(OUTPUT.into());
        }
        let name = stored.strip_prefix(&self.prefix)?;
        match name.split_once('.') {
            _ if self.bare_encoder => Some(canonical(&format!("encoder.{name}"))),
            Some(("encoder" | "decoder", rest)) if rest != "mask" => Some(canonical(name)),
            _ => None,
        }
    }
}
