//! Oarlock's CPU device and in-process communicator.
