//! davit's AWS client and the lab's stand-in for AWS, each checked against an independent implementation.

mod botocore;
mod moto;
