//! Authenticated encryption of the tokens that the gateway issues and of the values that it stores.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use chacha20poly1305::{
    XChaCha20Poly1305, XNonce,
    aead::{Aead, KeyInit, Payload},
};

const NONCE_BYTES: usize = 24;

/// What a token is used for. A token opens only under the purpose that it was sealed with.
#[derive(Clone, Copy)]
pub enum Purpose {
    Session,
    RequestState,
    Task,
    Result,
    Link,
    Login,
    Secret,
    Address,
    Forwarded,
    Receipt,
}

impl Purpose {
    /// Part of the token format. The suffix is the format version of the plaintext.
    fn label(self) -> &'static [u8] {
        match self {
            Purpose::Session => b"session-v1",
            Purpose::RequestState => b"request-state-v1",
            Purpose::Task => b"task-v1",
            Purpose::Result => b"result-v1",
            Purpose::Link => b"link-v1",
            Purpose::Login => b"login-v1",
            Purpose::Secret => b"secret-v1",
            Purpose::Address => b"address-v1",
            Purpose::Forwarded => b"forwarded-v1",
            Purpose::Receipt => b"receipt-v1",
        }
    }
}

/// Seals and opens tokens with XChaCha20-Poly1305. A token is the nonce and the ciphertext, in
/// URL-safe Base64. The purpose and `owner` are the associated data.
#[derive(Clone)]
pub struct Sealer {
    cipher: XChaCha20Poly1305,
    pub owner: [u8; 16],
}

impl Sealer {
    pub(super) fn from_key(key: [u8; 32]) -> Sealer {
        Sealer { cipher: XChaCha20Poly1305::new(&key.into()), owner: [0; 16] }
    }

    /// Returns a sealer with the same key, whose tokens open only for `owner`.
    pub fn with_owner(&self, owner: [u8; 16]) -> Sealer {
        Sealer { cipher: self.cipher.clone(), owner }
    }

    pub fn seal(&self, purpose: Purpose, plaintext: &[u8]) -> String {
        let nonce: [u8; NONCE_BYTES] = random_bytes();
        let aad = &[purpose.label(), &self.owner].concat();
        let ciphertext = self
            .cipher
            .encrypt(&nonce.into(), Payload { msg: plaintext, aad })
            .expect("the plaintext is below the cipher's limit of 256 GiB");
        BASE64.encode([&nonce[..], &ciphertext].concat())
    }

    /// Returns `None` if `token` is malformed, or was sealed with another key, purpose or owner.
    pub fn open(&self, purpose: Purpose, token: &[u8]) -> Option<Vec<u8>> {
        let decoded = BASE64.decode(token).ok()?;
        let (nonce, ciphertext) = decoded.split_first_chunk::<NONCE_BYTES>()?;
        let aad = &[purpose.label(), &self.owner].concat();
        self.cipher.decrypt(&XNonce::from(*nonce), Payload { msg: ciphertext, aad }).ok()
    }
}

/// Returns bytes from the operating system's secure random number generator.
pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a source of randomness");
    bytes
}
