//! What a chunk or a request does.

pub mod init;
