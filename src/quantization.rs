//! Which of Whisper's matrices get how many bits. The rule looks at a matrix's place in the model and nothing else.

use wgc_ir::Scheme;
use wgc_passes::Choice;

#[derive(Clone, Copy)]
pub(crate) struct Mode(Scheme);

impl Mode {
    pub(crate) fn named(name: &str) -> Option<Self> {
        Some(Self(match name {
            "int8" => Scheme::Int8,
            "int4" => Scheme::Int4(32),
            "palette6" => Scheme::Palette(6),
            "palette4" => Scheme::Palette(4),
            _ => return None,
        }))
    }

    pub(crate) fn choose(self, scope: &str) -> Choice {
        match scope {
            "encoder.0.self_attn.v_proj" | "encoder.0.self_attn.out_proj" => {
                Choice { scheme: None, reason: "sensitive" }
            }
            _ => Choice { scheme: Some(self.0), reason: "default" },
        }
    }
}
