declare const FileReader: new () => {
  result: string;
  error: Error | null;
  onloadend: () => void;
  readAsDataURL(file: Blob): void;
};

/** The types that cannot hold a script. */
const INERT = /^(image\/(png|jpeg|gif|webp|avif)|(audio|video)\/[\w-]+)$/;

/**
 * Returns an address for a downloaded file that an `<img>` or a link can use, and at which the file cannot run as a page
 * of your origin. It needs a browser. Pass the address to `URL.revokeObjectURL` when it is no longer shown.
 *
 * @example
 * const url = await createFileUrl(await chat.readFile(attachment));
 */
export async function createFileUrl(file: Blob): Promise<string> {
  // An object URL has the page's origin, so any type that might hold a script becomes a download.
  if (!file.type.startsWith("image/svg+xml"))
    return URL.createObjectURL(INERT.test(file.type) ? file : file.slice(0, file.size, "application/octet-stream"));
  // A browser draws an SVG only under its own type. A `data:` URL keeps that type, and shares an origin with nothing.
  const reader = new FileReader();
  reader.readAsDataURL(file.slice(0, file.size, "image/svg+xml"));
  return new Promise((resolve, reject) => {
    reader.onloadend = () => (reader.error ? reject(reader.error) : resolve(reader.result));
  });
}
