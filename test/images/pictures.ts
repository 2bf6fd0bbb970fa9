// Pictures for the tests and the benchmark, made from seeded noise.
import sharp, { type Sharp } from "sharp";

function noise(width: number, height: number, seed: number): Sharp {
  let state = seed;
  const pixels = new Uint8Array(width * height * 3).map(() => {
    state = (Math.imul(state, 1_664_525) + 1_013_904_223) >>> 0;
    return state >>> 24;
  });
  return sharp(pixels, { raw: { width, height, channels: 3 } });
}

/** A picture with detail in every part. `grain` is the size of the detail, in pixels. */
export function textured(width: number, height: number, grain: number, seed = 1): Sharp {
  return noise(Math.ceil(width / grain), Math.ceil(height / grain), seed).resize(width, height, { fit: "fill" });
}
