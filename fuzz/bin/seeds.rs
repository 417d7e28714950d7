//! Writes each target's seed inputs into `corpus/TARGET`, under the current folder.

fn main() -> std::io::Result<()> {
    for target in fastsock_fuzz::TARGETS {
        let folder = std::path::Path::new("corpus").join(target.name);
        std::fs::create_dir_all(&folder)?;
        for (number, seed) in (target.seeds)().iter().enumerate() {
            std::fs::write(folder.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}
