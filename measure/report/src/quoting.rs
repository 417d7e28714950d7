//! Quoting words for `sh`.

/// Options such as `--rate=50%` stay bare, so that a saved command reads as it was typed.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "%+,-./:=@_".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    shlex::try_quote(word).map_or_else(|_nul| "''".to_owned(), |word| word.into_owned())
}
