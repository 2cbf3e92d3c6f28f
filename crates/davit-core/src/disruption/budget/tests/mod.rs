mod losses;
mod queue;
