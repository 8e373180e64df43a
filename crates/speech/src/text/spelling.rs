//! One spelling for a word that has a British and an American one.

use std::collections::HashMap;

use super::rewrite::{Rewrite, rewrites};

/// Both transcripts go through these, so a rule may misspell a word, as in `promize`. It must not merge two words.
static RULES: Rewrite = rewrites![
    r"^practis" => "practic",
    r"^(.{3,}[iy])s(e[dsr]?|ers|ing|ingly|abl[ey]|ations?|ational|ements?)$" => "${1}z$2",
    r"([aeiou].*o)ur(s|y|e[dr]|ers|ing|abl[ey]|al|ful|fully|hoods?|i[st][emt]s?|less|ly)?$" => "${1}r$2",
    r"^(.{2,}[btg])re(s?)$" => "${1}er$2",
    r"centr(ed|ing)$" => "center$1",
    r"([aeiouy][^aeiouy]+(?:e|u?a|ue)l)l(ed|ing|[eo]rs?|ous|ously|ists?)$" => "$1$2",
    r"^(enrol|fulfil|instal|instil|distil|skil|wil|appal|enthral)l(s|ments?|ful|fully)?$" => "$1$2",
    r"^(.{3,}og)ue(s?)$" => "$1$2",
    r"^(defen|licen|offen|preten)c(e|ing)" => "${1}s$2",
    r"^(an|arch|c|encyclop|f|gyn|h|leuk|medi|orthop|p|pal)ae([cdmosv])" => "${1}e$2",
    r"^(diarrh|f|hom|)oe(a|op|s|t)" => "${1}e$2",
    r"^(s?m)ou(l[dt])" => "${1}o$2",
    r"gramme(s?)$" => "gram$1",
    r"^(acknowledg|judg|abridg)ement" => "${1}ment",
    r"^grey(s|er|est|ing|ish|ed)?$" => "gray$1",
    r"^aeroplane" => "airplane",
    r"^aluminium" => "aluminum",
    r"^cheque" => "check",
    r"^cos(y|ily|ier)$" => "coz$1",
    r"^draught" => "draft",
    r"^gaol" => "jail",
    r"^jewellery" => "jewelry",
    r"^manoeuvre(s?)$" => "maneuver$1",
    r"^manoeuvr" => "maneuver",
    r"^moustache" => "mustache",
    r"^plough" => "plow",
    r"^pyjama" => "pajama",
    r"^sceptic" => "skeptic",
    r"^storey$" => "story",
    r"^sulph" => "sulf",
    r"^tyre(s?)$" => "tire$1",
    r"^woollen" => "woolen",
];

#[derive(Debug, Clone)]
pub(super) enum Spellings {
    Table(HashMap<String, String>),
    Rules,
}

impl Spellings {
    pub fn new(table: HashMap<String, String>) -> Self {
        if table.is_empty() { Self::Rules } else { Self::Table(table) }
    }

    pub fn american(&self, word: &str) -> String {
        match self {
            Self::Table(table) => table.get(word).map_or(word, String::as_str).to_owned(),
            Self::Rules => RULES.apply(word),
        }
    }
}
