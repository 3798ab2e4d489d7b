//! The parameter server and its client.
