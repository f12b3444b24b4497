//! A nonce by which any server with the same key knows a client's UDP, without a session.

use blake2::{Blake2s256, Digest};
use wirepace_core::Result;
use wirepace_datapath::random;

use super::key::Key;

/// A salt, and as many bytes of its signature.
pub type Nonce = [u8; 2 * SALT_BYTES];
const SALT_BYTES: usize = 8;

fn with_signature(key: Option<&Key>, salt: &[u8]) -> Nonce {
    let key = key.map_or(*Key::OPEN.bytes(), |key| *key.bytes());
    let signature = Blake2s256::new().chain_update(key).chain_update(b"nonce").chain_update(salt).finalize();
    std::array::from_fn(|index| if index < SALT_BYTES { salt[index] } else { signature[index] })
}

/// With no key, it is for an open server.
pub fn signed(key: Option<&Key>) -> Result<Nonce> {
    Ok(with_signature(key, &random::<SALT_BYTES>()?))
}

pub fn is_signed(key: Option<&Key>, nonce: &Nonce) -> bool {
    with_signature(key, &nonce[..SALT_BYTES]) == *nonce
}
