//! A machine is released only on evidence that it is empty.
