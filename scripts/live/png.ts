import { crc32, deflateSync } from "node:zlib";

export type Rgb = readonly [number, number, number];

const SIGNATURE = Buffer.from("89504e470d0a1a0a", "hex");
const HALF_PIXELS = 112;

/** A PNG of two plain squares, side by side. */
export function twoSquares(left: Rgb, right: Rgb): Buffer {
  const header = Buffer.alloc(13);
  header.writeUInt32BE(2 * HALF_PIXELS, 0);
  header.writeUInt32BE(HALF_PIXELS, 4);
  // Eight bits for each of red, green and blue.
  header.set([8, 2], 8);
  const half = (colour: Rgb): Buffer => Buffer.alloc(3 * HALF_PIXELS, Uint8Array.from(colour));
  // Each row starts with its filter type, and 0 means none.
  const row = Buffer.concat([Buffer.of(0), half(left), half(right)]);
  const pixels = deflateSync(Buffer.alloc(row.length * HALF_PIXELS, row));
  return Buffer.concat([SIGNATURE, chunk("IHDR", header), chunk("IDAT", pixels), chunk("IEND", Buffer.alloc(0))]);
}

function chunk(type: string, data: Buffer): Buffer {
  const body = Buffer.concat([Buffer.from(type), data]);
  const whole = Buffer.alloc(body.length + 8);
  whole.writeUInt32BE(data.length, 0);
  whole.set(body, 4);
  whole.writeUInt32BE(crc32(body), body.length + 4);
  return whole;
}
