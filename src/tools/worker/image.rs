//! Decodes an image and encodes it anew, so that a provider gets only a small one that is known to be sound.

use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageDecoder, ImageReader};

use super::file;
use super::request::Shown;
use crate::protocol::{Image, ImageFormat};

pub const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_PIXELS: u64 = 64_000_000;
/// The providers scale anything larger down, and refuse it once there are many.
const MAX_SIDE: u32 = 1568;
/// A larger one is a photograph, for which JPEG does better.
const MAX_PNG_BYTES: usize = 1 << 20;

/// By its contents, whatever its name.
pub fn is_image(path: &Path) -> bool {
    let mut start = Vec::new();
    file::open(path).is_ok_and(|file| file.take(512).read_to_end(&mut start).is_ok())
        && starts_as_image(&start)
}

pub fn starts_as_image(bytes: &[u8]) -> bool {
    // Some formats begin with plain letters, as a text may.
    let is_text = bytes.iter().take(512).all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
    !is_text && image::guess_format(bytes).is_ok_and(|format| format.reading_enabled())
}

pub fn read(path: &Path) -> Result<Shown> {
    let mut bytes = Vec::new();
    file::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    shown(&path.to_string_lossy(), &bytes)
}

pub fn shown(name: &str, bytes: &[u8]) -> Result<Shown> {
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "the image is larger than {} MiB", MAX_FILE_BYTES >> 20);
    ensure!(starts_as_image(bytes), "it is no PNG, JPEG, GIF or WebP image");
    let mut decoder = ImageReader::new(Cursor::new(bytes))
        .with_guessed_format()?
        .into_decoder()
        .context("the image is damaged")?;
    let ((width, height), orientation) = (decoder.dimensions(), decoder.orientation()?);
    ensure!(
        u64::from(width) * u64::from(height) <= MAX_PIXELS,
        "the image has {width} by {height} pixels, which is more than {} million",
        MAX_PIXELS / 1_000_000
    );
    let mut picture = DynamicImage::from_decoder(decoder).context("the image is damaged")?;
    let is_large = width.max(height) > MAX_SIDE;
    if is_large {
        picture = picture.thumbnail(MAX_SIDE, MAX_SIDE);
    }
    picture.apply_orientation(orientation);

    let (mut encoded, mut format) = (Vec::new(), ImageFormat::Png);
    picture.to_rgba8().write_to(&mut Cursor::new(&mut encoded), image::ImageFormat::Png)?;
    if encoded.len() > MAX_PNG_BYTES {
        (encoded, format) = (Vec::new(), ImageFormat::Jpeg);
        picture.to_rgb8().write_with_encoder(JpegEncoder::new_with_quality(&mut encoded, 80))?;
    }
    let shrunk = if is_large {
        format!(", shown at {} by {}", picture.width(), picture.height())
    } else {
        String::new()
    };
    Ok(Shown {
        text: format!("[an image of {width} by {height} pixels{shrunk}; it follows]"),
        image: Some(Image { name: name.into(), format, base64: BASE64_STANDARD.encode(encoded) }),
    })
}
