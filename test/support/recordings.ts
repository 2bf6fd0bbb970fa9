import { readFileSync } from "node:fs";
import { join } from "node:path";

/** The folder of real providers' streams. They are other projects' test data, so they are kept outside this one. */
const RECORDINGS = process.env.RECORDINGS ?? "../shared/streams";

export const readRecording = (file: string) => readFileSync(join(RECORDINGS, file), "utf8");
