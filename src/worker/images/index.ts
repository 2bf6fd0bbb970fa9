// A bundle that gives the model a smaller copy of each photo, made by Cloudflare's Images binding.
import { latin1toString } from "@exodus/bytes/single-byte.js";
import { type Bundle, definitionOf } from "../../agent/agent.ts";
import { report } from "../../common/error.ts";
import { addFileConverter, type ConvertedFile, type FileConverter } from "../../features/files/converters.ts";

/** The part of Cloudflare's `ImagesBinding` that `images` uses. */
export interface ImageResizer {
  input(image: ReadableStream<Uint8Array>): {
    transform(options: { width: number; height: number; fit: "scale-down" }): {
      output(options: {
        format: "image/jpeg" | "image/webp";
        quality: number;
        background?: string;
        anim: boolean;
      }): Promise<{ response(): Response }>;
    };
  };
}

type Original = Parameters<FileConverter["convert"]>[0];

const MAX_PIXELS = 2_000;
/** Every request carries each image again. So a copy that is heavier than this is made again, with `DENSE_PIXELS`. */
const MAX_BYTES = 580_000;
const DENSE_PIXELS = 1_500;
const QUALITY = 80;

/** The binding's input formats. It does not draw an SVG, which the model reads as text. */
const CONVERTIBLE = /^image\/(?:jpeg|png|webp|gif|avif|hei[cf])$/;
/** Other formats are converted even when small. Some providers refuse an animated GIF. */
const COMMON = /^image\/(?:jpeg|png|webp)$/;
/** These become JPEG, which every provider takes. The others may be transparent, so they become WebP. */
const PHOTO = /^image\/(?:jpeg|hei[cf])$/;
/** An Exif entry that turns or mirrors the image: tag 0x0112, one short, from 2 to 8, in either byte order. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: it matches bytes
const TURNED = /\x01\x12\0\x03\0\0\0\x01\0[\x02-\x08]|\x12\x01\x03\0\x01\0\0\0[\x02-\x08]\0/;

/**
 * Gives the model an upright JPEG or WebP of at most 2,000 pixels a side in place of a larger image or a HEIC photo.
 * Clients and tools still get the original. Without a binding, the bundle does nothing.
 *
 * @example
 * agent.use(images(env.IMAGES));
 */
export function images(binding: ImageResizer | undefined): Bundle {
  return (agent) => {
    if (!binding) return;
    addFileConverter(definitionOf(agent), {
      name: "images",
      takes: ({ mediaType }) => CONVERTIBLE.test(mediaType),
      convert: (file) => convert(binding, file),
    });
  };
}

async function convert(binding: ImageResizer, file: Original): Promise<ConvertedFile | undefined> {
  if (await needsNoCopy(file)) return undefined;
  try {
    let copy = await resize(binding, file, MAX_PIXELS);
    if (copy.size > MAX_BYTES && longerSide(file) > DENSE_PIXELS) copy = await resize(binding, file, DENSE_PIXELS);
    return { mediaType: copy.type, data: copy.stream() };
  } catch (cause) {
    // The binding's own message is about the deployment, such as its quota, so only the operator's log gets it.
    report("image_not_converted", { mediaType: file.mediaType, size: file.size, cause: `${cause}` });
    throw new Error("The image could not be converted.", { cause });
  }
}

async function needsNoCopy(file: Original): Promise<boolean> {
  if (!COMMON.test(file.mediaType) || file.size > MAX_BYTES || longerSide(file) > MAX_PIXELS) return false;
  // A provider may ignore Exif, and then sees such a photo on its side.
  return !TURNED.test(latin1toString(await new Response(await file.open()).bytes()));
}

/** An image whose header gives no size counts as too large. */
function longerSide({ width = Infinity, height = Infinity }: Original): number {
  return Math.max(width, height);
}

/** The binding applies the Exif orientation by itself. */
async function resize(binding: ImageResizer, file: Original, pixels: number): Promise<Blob> {
  const encoding = PHOTO.test(file.mediaType)
    ? ({ format: "image/jpeg", background: "#ffffff" } as const)
    : ({ format: "image/webp" } as const);
  const result = await binding
    .input(await file.open())
    .transform({ width: pixels, height: pixels, fit: "scale-down" })
    .output({ ...encoding, quality: QUALITY, anim: false });
  return result.response().blob();
}
