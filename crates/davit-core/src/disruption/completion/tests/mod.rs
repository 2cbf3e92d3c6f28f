mod cloud;
mod machine_release;
