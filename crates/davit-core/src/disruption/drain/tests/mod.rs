mod stuck;
mod waits;
mod waves;
