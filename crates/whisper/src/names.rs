//! The spellings of Whisper's weights. A checkpoint uses Hugging Face's.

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

/// Where MLX differs from OpenAI: OpenAI's, then MLX's.
const MLX_SPELLINGS: [(&str, &str); 3] =
    [(".mlp.0.", ".mlp1."), (".mlp.2.", ".mlp2."), ("encoder.positional_embedding", "encoder._positional_embedding")];

/// A checkpoint's name for a weight that has its own spelling, OpenAI's or MLX's.
pub fn checkpoint_name(name: &str) -> String {
    let spellings = MLX_SPELLINGS.iter().chain(&SPELLINGS);
    spellings.fold(name.into(), |name: String, (plainer, other)| name.replace(other, plainer))
}

/// OpenAI's name for one of a checkpoint's weights, which is also ggml's.
pub fn openai_name(name: &str) -> String {
    SPELLINGS.iter().fold(name.into(), |name: String, (ours, openai)| name.replace(ours, openai))
}

/// MLX's name for one of a checkpoint's weights.
#[doc(hidden)]
pub fn mlx_name(name: &str) -> String {
    MLX_SPELLINGS.iter().fold(openai_name(name), |name, (openai, mlx)| name.replace(openai, mlx))
}

/// CTranslate2's layers within a block, and ours that each stacks. The last four are only the decoder's.
const CTRANSLATE2_BLOCK: [(&str, &[&str]); 10] = [
    ("self_attention/layer_norm", &["self_attn_layer_norm"]),
    ("self_attention/linear_0", &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
    ("self_attention/linear_1", &["self_attn.out_proj"]),
    ("ffn/layer_norm", &["final_layer_norm"]),
    ("ffn/linear_0", &["fc1"]),
    ("ffn/linear_1", &["fc2"]),
    ("attention/layer_norm", &["encoder_attn_layer_norm"]),
    ("attention/linear_0", &["encoder_attn.q_proj"]),
    ("attention/linear_1", &["encoder_attn.k_proj", "encoder_attn.v_proj"]),
    ("attention/linear_2", &["encoder_attn.out_proj"]),
];

/// Each of CTranslate2's variables, with the weights whose rows it stacks. Keys have a bias there, and none here.
#[doc(hidden)]
pub fn ctranslate2_variables(encoder_layers: usize, decoder_layers: usize) -> Vec<(String, Vec<String>)> {
    let tables = [
        ("encoder/position_encodings/encodings", "encoder.embed_positions.weight"),
        ("decoder/position_encodings/encodings", "decoder.embed_positions.weight"),
        ("decoder/embeddings/weight", "decoder.embed_tokens.weight"),
        ("decoder/projection/weight", "proj_out.weight"),
    ];
    let outer = ["encoder/conv1", "encoder/conv2", "encoder/layer_norm", "decoder/layer_norm"];
    let mut layers: Vec<_> = outer.map(|layer| (layer.to_owned(), vec![layer.replace('/', ".")])).into();
    for (half, count, block) in
        [("encoder", encoder_layers, &CTRANSLATE2_BLOCK[..6]), ("decoder", decoder_layers, &CTRANSLATE2_BLOCK)]
    {
        for (index, (layer, parts)) in (0..count).flat_map(|index| block.iter().map(move |layer| (index, layer))) {
            let parts = parts.iter().map(|part| format!("{half}.layers.{index}.{part}"));
            layers.push((format!("{half}/layer_{index}/{layer}"), parts.collect()));
        }
    }
    let both = layers.iter().flat_map(|(layer, parts)| {
        let theirs = if layer.ends_with("norm") { ["gamma", "beta"] } else { ["weight", "bias"] };
        theirs.into_iter().zip(["weight", "bias"]).map(move |(theirs, ours)| {
            (format!("{layer}/{theirs}"), parts.iter().map(|part| format!("{part}.{ours}")).collect())
        })
    });
    tables.into_iter().map(|(theirs, ours)| (theirs.into(), vec![ours.into()])).chain(both).collect()
}
