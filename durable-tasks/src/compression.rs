//! Large payloads are stored as a zstd frame, whose first bytes can't begin any JSON.

use std::borrow::Cow;
use std::io::Read;

use bytes::Bytes;

use crate::task::codec::CodecError;

/// Smaller payloads stay readable in the store.
const COMPRESS_OVER: usize = 8 << 10;
/// The quickest, because `submit` waits for it.
const LEVEL: i32 = 1;
/// The most that `max_payload` may be.
pub(crate) const LARGEST: usize = 256 << 20;
const FRAME_START: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

pub(crate) fn pack(json: &Bytes) -> Bytes {
    if json.len() <= COMPRESS_OVER || json.starts_with(&FRAME_START) {
        return json.clone();
    }
    // It fails only for want of memory, and plain JSON is as good a payload.
    zstd::bulk::compress(json, LEVEL)
        .map_or_else(|_| json.clone(), |it| it.into_boxed_slice().into())
}

/// Stops at `limit` bytes, however much the frame holds.
pub(crate) fn unpack(stored: &[u8], limit: usize) -> Result<Cow<'_, [u8]>, CodecError> {
    if !stored.starts_with(&FRAME_START) {
        return Ok(stored.into());
    }
    let mut json = Vec::new();
    let read = zstd::Decoder::with_buffer(stored)
        .and_then(|decoder| decoder.take(limit as u64 + 1).read_to_end(&mut json));
    match read {
        Ok(length) if length <= limit => Ok(json.into()),
        Ok(_) => Err(CodecError::TooLarge(format!(
            "the payload is over the limit of {limit} bytes once decompressed; raise max_payload"
        ))),
        Err(error) => Err(CodecError::Malformed(format!(
            "the payload can't be decompressed ({error}); repair it in the store"
        ))),
    }
}

/// The stored bytes themselves, if they are damaged or hold more than `limit`.
pub(crate) fn unpack_or_keep(stored: &[u8], limit: usize) -> Cow<'_, [u8]> {
    unpack(stored, limit).unwrap_or(stored.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_limits_are_exact() {
        let json = |length| Bytes::from(vec![b'1'; length]);
        assert_eq!(pack(&json(8192)), json(8192));
        let packed = pack(&json(8193));
        assert!(packed.len() < 100);
        assert_eq!(unpack(&packed, 8193).unwrap(), &json(8193)[..]);
        assert!(matches!(unpack(&packed, 8192), Err(CodecError::TooLarge(_))));
        let cut = &packed[..packed.len() - 1];
        assert!(matches!(unpack(cut, 8193), Err(CodecError::Malformed(_))));
    }
}
