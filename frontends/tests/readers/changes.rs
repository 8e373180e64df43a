//! Files that change after they were opened.

use std::fs::File;
use std::time::SystemTime;

use crate::exporter::{Exporter, Style, file};
use crate::*;

/// A model that was saved long ago, so that any later save has another time.
fn opened(saved: &[u8]) -> (Folder, Checkpoint) {
    let folder = Folder::with_config();
    let file = File::options().write(true).open(folder.put("a", saved).path("a")).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let checkpoint = folder.open("a").unwrap();
    (folder, checkpoint)
}

#[test]
fn a_file_rewritten_in_place_gives_no_more_weights() {
    // The second has transposed matrices, which are read in another way.
    for saved in [safetensors(&model()), file(Exporter::new(&model(), Style::Traced).encoder())] {
        for length in [saved.len(), 0] {
            let (folder, checkpoint) = opened(&saved);
            folder.put("a", vec![0; length]);
            let (_, weight) = checkpoint.weights().find(|(name, _)| name.ends_with("fc1.weight")).unwrap();
            let message = weight.to_vec().unwrap_err().to_string();
            assert!(message.contains("changed while wgc was reading"), "{message}");
        }
    }
}
