//! GPT-2's spelling of bytes as visible characters, in which tokenizer files list their tokens.

/// The bytes that are not visible in Latin-1. They are spelled U+0100 onward, in order.
const HIDDEN: [u8; 68] = {
    let (mut hidden, mut index) = ([173; 68], 0);
    while index < 67 {
        hidden[index as usize] = if index <= 32 { index } else { index - 33 + 127 };
        index += 1;
    }
    hidden
};

/// The spelling of some bytes.
pub fn spell(bytes: &[u8]) -> String {
    let letter = |&byte: &u8| HIDDEN.binary_search(&byte).map_or(u32::from(byte), |index| 256 + index as u32);
    bytes.iter().map(letter).filter_map(char::from_u32).collect()
}

/// The bytes that `spelling` stands for, unless it has a character from outside the alphabet.
pub fn bytes(spelling: &str) -> Option<Vec<u8>> {
    let byte = |letter: char| match u8::try_from(letter) {
        Ok(byte) => HIDDEN.binary_search(&byte).is_err().then_some(byte),
        Err(_) => HIDDEN.get(letter as usize - 256).copied(),
    };
    spelling.chars().map(byte).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_has_one_letter() {
        let all: Vec<u8> = (0..=255).collect();
        assert_eq!(bytes(&spell(&all)), Some(all));
        assert_eq!(spell(b"\0\n a\x7f\xa0\xad\xff"), "ĀĊĠaġłŃÿ");
        assert_eq!((bytes(" "), bytes("▁")), (None, None));
    }
}
