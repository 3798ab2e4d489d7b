//! Oarlock's values, and the traits that a device implements.
