//! The languages that Whisper knows, and what a model is asked to do with speech.

use std::fmt;

/// Each language's code and its names, in order of id. Only large-v3 and its heirs have the last.
const LANGUAGES: &str = "en:english,zh:chinese:mandarin,de:german,es:spanish:castilian,ru:russian,ko:korean,\
    fr:french,ja:japanese,pt:portuguese,tr:turkish,pl:polish,ca:catalan:valencian,nl:dutch:flemish,ar:arabic,\
    sv:swedish,it:italian,id:indonesian,hi:hindi,fi:finnish,vi:vietnamese,he:hebrew,uk:ukrainian,el:greek,ms:malay,\
    cs:czech,ro:romanian:moldavian:moldovan,da:danish,hu:hungarian,ta:tamil,no:norwegian,th:thai,ur:urdu,hr:croatian,\
    bg:bulgarian,lt:lithuanian,la:latin,mi:maori,ml:malayalam,cy:welsh,sk:slovak,te:telugu,fa:persian,lv:latvian,\
    bn:bengali,sr:serbian,az:azerbaijani,sl:slovenian,kn:kannada,et:estonian,mk:macedonian,br:breton,eu:basque,\
    is:icelandic,hy:armenian,ne:nepali,mn:mongolian,bs:bosnian,kk:kazakh,sq:albanian,sw:swahili,gl:galician,\
    mr:marathi,pa:punjabi:panjabi,si:sinhala:sinhalese,km:khmer,sn:shona,yo:yoruba,so:somali,af:afrikaans,oc:occitan,\
    ka:georgian,be:belarusian,tg:tajik,sd:sindhi,gu:gujarati,am:amharic,yi:yiddish,lo:lao,uz:uzbek,fo:faroese,\
    ht:haitian creole:haitian,ps:pashto:pushto,tk:turkmen,nn:nynorsk,mt:maltese,sa:sanskrit,\
    lb:luxembourgish:letzeburgesch,my:myanmar:burmese,bo:tibetan,tl:tagalog,mg:malagasy,as:assamese,tt:tatar,\
    haw:hawaiian,ln:lingala,ha:hausa,ba:bashkir,jw:javanese,su:sundanese,yue:cantonese";

/// The codes of OpenAI's languages, in order of id.
pub fn stock_languages() -> impl Iterator<Item = &'static str> {
    LANGUAGES.split(',').filter_map(|names| names.split(':').next())
}

/// The code for `de`, `German` or `<|de|>`. Any other word is taken for a code that a fine-tune added.
pub fn language_code(spelling: &str) -> String {
    let word = spelling.trim().trim_start_matches("<|").trim_end_matches("|>").to_lowercase();
    let mut known = stock_languages().zip(LANGUAGES.split(','));
    known.find(|(_, names)| names.split(':').any(|name| name == word)).map_or(word, |(code, _)| code.into())
}

/// What a multilingual model writes down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// The words that are spoken.
    #[default]
    Transcribe,
    /// Their meaning in English.
    Translate,
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Translate { "translate" } else { "transcribe" })
    }
}

/// What a model is told before it writes. A fine-tune often works only with the prompt that it was trained on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Prompt {
    /// The code of the language, such as `de`. With none it is detected, or the model knows only English.
    pub language: Option<String>,
    /// The task.
    pub task: Task,
}

impl Prompt {
    /// A prompt with these fields.
    pub fn new(language: Option<String>, task: Task) -> Self {
        Self { language, task }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_code() {
        let spellings = ["de", "German", "<|de|>", "DE", "haitian creole", "Mandarin", "<|xx|>"];
        assert_eq!(spellings.map(language_code), ["de", "de", "de", "de", "ht", "zh", "xx"]);
        assert_eq!((stock_languages().count(), stock_languages().last()), (100, Some("yue")));
    }
}
