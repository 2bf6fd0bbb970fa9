// A bundle that gives the model a smaller copy of each photo, made by Cloudflare's Images binding.
import { latin1toString } from "@exodus/bytes/single-byte.js";
import { type Bundle, definitionOf } from "../../agent/agent.ts";
import { report } from "../../common/error.ts";
import {
  addFileConverter,
  type ConvertedFile,
  type FileConverter,
  type FileFacts,
} from "../../features/files/converters.ts";
import { takesType } from "../../models/attachments.ts";

type Format = "image/jpeg" | "image/webp";

/** The part of Cloudflare's `ImagesBinding` that `images` uses. */
export interface ImageResizer {
  input(image: ReadableStream<Uint8Array>): {
    transform(options: { width: number; height: number; fit: "scale-down" }): {
      output(options: {
        format: Format;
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
/** An Exif entry that turns or mirrors the image: tag 0x0112, one short, from 2 to 8, in either byte order. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: it matches bytes
const TURNED = /\x01\x12\0\x03\0\0\0\x01\0[\x02-\x08]|\x12\x01\x03\0\x01\0\0\0[\x02-\x08]\0/;

/** The binding's error codes that are about the image itself. Any other error may pass. */
const REFUSALS = new Map<unknown, string>([
  [9412, "The image is damaged, or its format is not supported."],
  [9413, "The image has over 100 megapixels. Send a smaller copy."],
  [9520, "The image's format is not supported. Send it as a JPEG or a PNG."],
]);

/**
 * Gives the model an upright JPEG or WebP of at most 2,000 pixels a side in place of a larger image or a HEIC photo.
 * Clients and tools still get the original. Without a binding, the bundle does nothing.
 *
 * @example
 * agent.use(images(env.IMAGES));
 */
export function images(binding: ImageResizer | undefined): Bundle {
  return (agent) => {
    for (const converter of binding ? convertersOf(binding) : []) addFileConverter(definitionOf(agent), converter);
  };
}

/** The first converter that takes a file converts it. */
function convertersOf(binding: ImageResizer): FileConverter[] {
  const to = (format: Format, takesFile: (file: FileFacts) => boolean): FileConverter => ({
    name: `images:${format}`,
    takes: (file, { model }) => CONVERTIBLE.test(file.mediaType) && takesFile(file) && takesType(model, format),
    convert: (file) => convert(binding, file, format),
  });
  return [
    {
      name: "images:small",
      takes: (file, { isReadable }) => isReadable && isSmall(file),
      convert: async (file) => ((await isTurned(file)) ? convert(binding, file, usualFormat(file)) : undefined),
    },
    to("image/webp", (file) => usualFormat(file) === "image/webp"),
    to("image/jpeg", () => true),
  ];
}

/** A photo becomes a JPEG, which every provider takes. Any other image may be transparent, which WebP keeps. */
function usualFormat({ mediaType }: FileFacts): Format {
  return /^image\/(?:jpeg|hei[cf])$/.test(mediaType) ? "image/jpeg" : "image/webp";
}

function isSmall(file: FileFacts): boolean {
  return COMMON.test(file.mediaType) && file.size <= MAX_BYTES && longerSide(file) <= MAX_PIXELS;
}

/** An image whose header gives no size counts as too large. */
function longerSide({ width = Infinity, height = Infinity }: FileFacts): number {
  return Math.max(width, height);
}

/** A provider may ignore Exif, and then sees such a photo on its side. */
async function isTurned(file: Original): Promise<boolean> {
  return TURNED.test(latin1toString(await new Response(await file.open()).bytes()));
}

async function convert(binding: ImageResizer, file: Original, format: Format): Promise<ConvertedFile> {
  const resize = async (pixels: number): Promise<Blob> => {
    // The binding applies the Exif orientation by itself.
    const result = await binding
      .input(await file.open())
      .transform({ width: pixels, height: pixels, fit: "scale-down" })
      .output({ format, quality: QUALITY, anim: false, background: format === "image/jpeg" ? "#ffffff" : undefined });
    return result.response().blob();
  };
  try {
    let copy = await resize(MAX_PIXELS);
    if (copy.size > MAX_BYTES && longerSide(file) > DENSE_PIXELS) copy = await resize(DENSE_PIXELS);
    return { mediaType: copy.type, data: copy.stream() };
  } catch (cause) {
    // The binding's own message may be about the deployment, such as its quota, so only the operator's log gets it.
    report("image_not_converted", { mediaType: file.mediaType, size: file.size, cause: `${cause}` });
    const refusal = cause instanceof Error && "code" in cause ? REFUSALS.get(cause.code) : undefined;
    throw Object.assign(new Error(refusal ?? "The image could not be converted.", { cause }), {
      isTemporary: !refusal,
    });
  }
}
