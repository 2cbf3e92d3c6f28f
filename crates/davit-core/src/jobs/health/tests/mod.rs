mod nodes;
mod repair;
