//! How users' text is shown in a message.

use bstr::ByteSlice;

/// Any bytes in double quotes, with control characters and invalid UTF-8 escaped.
pub fn quote(text: impl AsRef<[u8]>) -> String {
    format!("{:?}", text.as_ref().as_bstr())
}

/// As [`quote`], without the quotes.
pub fn escape(text: impl AsRef<[u8]>) -> String {
    let quoted = quote(text);
    quoted[1..quoted.len() - 1].to_owned()
}

pub fn quote_path(path: &std::path::Path) -> String {
    quote(path.as_os_str().as_encoded_bytes())
}
