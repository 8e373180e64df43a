//! Tokens and their ids.
