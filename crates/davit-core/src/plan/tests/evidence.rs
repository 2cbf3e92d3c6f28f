//! Voluntary work waits until what earlier disruptions took is back.
