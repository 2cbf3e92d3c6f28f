mod agent;
mod intake;
