//! A picture for the model.

use serde::{Deserialize, Serialize};

/// The jail has decoded and shrunk it. Sessions store this type.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Image {
    pub name: String,
    pub format: ImageFormat,
    pub base64: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ImageFormat {
    #[serde(rename = "image/png")]
    Png,
    #[serde(rename = "image/jpeg")]
    Jpeg,
}

impl Image {
    pub fn caption(&self) -> String {
        format!("[the image {}]", self.name)
    }

    pub fn data_url(&self) -> String {
        let format = if self.format == ImageFormat::Png { "png" } else { "jpeg" };
        format!("data:image/{format};base64,{}", self.base64)
    }
}
