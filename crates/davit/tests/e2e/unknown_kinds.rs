//! Failed lists, a restored etcd and wrong clocks.
