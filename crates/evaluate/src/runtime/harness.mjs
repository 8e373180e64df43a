// Follows a target's script, which defines `load`. It saves the transcript of each FILE of a job as FILE.txt.
import { readFileSync, writeFileSync } from "node:fs";
import { basename } from "node:path";

// Node would print the failing line of a package, which may be all of it.
process.on("uncaughtException", (error) => {
  console.error(String(error));
  process.exit(1);
});

const job = JSON.parse(readFileSync(process.argv[1], "utf8"));
console.log("wgc-version:", (await import(job.package)).env?.version ?? "");

if (job.recordings.length > 0) {
  const start = performance.now();
  const transcribeSamples = await load(job.paths);
  const loaded = performance.now();
  console.log("wgc-load-seconds:", (loaded - start) / 1000);
  for (const path of job.recordings) {
    const samples = new Float32Array(new Uint8Array(readFileSync(path)).buffer);
    writeFileSync(`${path}.txt`, await transcribeSamples(samples));
    console.log("transcribed", basename(path));
  }
  console.log("wgc-seconds:", (performance.now() - loaded) / 1000);
}
