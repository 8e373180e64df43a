//! What every target asks of a reader: an error or a readable checkpoint, with no panic, hang or huge allocation.

use std::fs;
use std::sync::LazyLock;

use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().expect("a temporary folder"));

/// Lets models of any width through to their weights.
pub const CONFIG: (&str, &[u8]) = ("config.json", br#"{"encoder_attention_heads": 1, "decoder_attention_heads": 1}"#);

/// Saves `files`, opens the first, and reads the start and the end of every weight. An adapter's base is `base`.
pub fn check(files: &[(&str, &[u8])]) {
    for (name, bytes) in files {
        fs::write(FOLDER.path().join(name), bytes).expect("room for the input");
    }
    let opened = wgc_frontends::open(&FOLDER.path().join(files[0].0), &mut |_| Ok(FOLDER.path().join("base")));
    for (_, weight) in opened.iter().flat_map(|checkpoint| checkpoint.weights()) {
        for rows in [weight.blocks().next(), weight.blocks().last()].into_iter().flatten() {
            // A weight that is not finite is an error too.
            _ = weight.read_rows(rows.clone(), &mut vec![0.0; rows.len() * weight.row_len()]);
        }
    }
}
