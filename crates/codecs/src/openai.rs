//! OpenAI's names for Whisper's weights, which ggml files use too.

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

/// OpenAI's name for a weight, given Hugging Face's.
pub fn name(name: &str) -> String {
    SPELLINGS.iter().fold(name.into(), |name: String, (ours, openai)| name.replace(ours, openai))
}

/// Hugging Face's name for a weight, given that or OpenAI's.
pub fn huggingface_name(name: &str) -> String {
    SPELLINGS.iter().fold(name.into(), |name: String, (ours, openai)| name.replace(openai, ours))
}
