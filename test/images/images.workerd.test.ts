// `images` on miniflare's local Images binding, which cannot decode HEVC. AVIF, in the same container, stands in.
import { build } from "esbuild";
import sharp from "sharp";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { chatAt } from "../support/http.ts";
import { type Provider, startProvider } from "../support/provider.ts";
import { startWorker } from "../support/workerd.ts";
import { textured } from "./pictures.ts";

let provider: Provider;
let worker: Awaited<ReturnType<typeof startWorker>>;

beforeAll(async () => {
  provider = await startProvider((_, reply) => {
    reply.text("Seen");
    reply.finish();
  });
  const miniflare = { images: { binding: "IMAGES" } };
  worker = await startWorker({ entry: "test/images/worker.ts", vars: { BASE_URL: provider.baseURL }, miniflare });
});
afterAll(async () => {
  await worker.close();
  await provider.close();
});

const plain = (width: number, height: number, background = "red") =>
  sharp({ create: { width, height, channels: 4, background } });

/** Starts or ends an outage, and returns how often the binding has been called. */
const binding = async (down = false) => (await fetch(`${worker.url}/binding?down=${down}`)).json();

/** The images in the last request. */
function received() {
  const parts = provider.requests.at(-1).body.messages.flatMap(({ content }) => content);
  return parts.flatMap(({ image_url: image }) => (image ? [Buffer.from(image.url.split(",")[1], "base64")] : []));
}

async function send(body: Buffer, name: string) {
  const chat = chatAt(worker.url);
  const upload = await fetch(`${worker.url}/chat/${chat.id}/files?name=${name}`, { method: "POST", body });
  const file = await upload.json();
  const result = await chat.ask({ content: "Look", attachments: [file] });
  expect(result.reason).toBe("completed");
  return { chat, file, result, copy: received()[0] };
}

async function pixel(image: Buffer, left: number, top: number) {
  return [...(await sharp(image).ensureAlpha().extract({ left, top, width: 1, height: 1 }).raw().toBuffer())];
}

test("a large photo is converted once, and clients get the original", async () => {
  const photo = await plain(4_000, 3_000).jpeg().toBuffer();
  const before = await binding();
  const { chat, file, result, copy } = await send(photo, "photo.jpg");
  expect(await sharp(copy).metadata()).toMatchObject({ format: "jpeg", width: 2_000, height: 1_500 });
  expect(result.removed).toBeUndefined();
  expect(Buffer.from(await (await fetch(worker.url + file.url)).bytes()).equals(photo)).toBe(true);
  await chat.ask("And now?");
  expect([received()[0].equals(copy), await binding()]).toEqual([true, before + 1]);
});

test.each([
  [3_000, 1_500, { width: 1_000, height: 2_000 }],
  [200, 100, { width: 100, height: 200 }],
])("a photo of %i by %i pixels that Exif turns arrives upright", async (width, height, size) => {
  const left = {
    input: await plain(width / 2, height, "blue")
      .png()
      .toBuffer(),
    left: 0,
    top: 0,
  };
  const photo = await plain(width, height).composite([left]).withMetadata({ orientation: 6 }).jpeg().toBuffer();
  const { copy } = await send(photo, "turned.jpg");
  expect(await sharp(copy).metadata()).toMatchObject(size);
  // A quarter turn clockwise puts the blue half on top.
  const [red, , blue] = await pixel(copy, size.width - 5, 5);
  expect(blue - red).toBeGreaterThan(200);
});

test("a transparent PNG stays transparent", async () => {
  const { copy } = await send(await plain(2_400, 600, "#00000000").png().toBuffer(), "logo.png");
  expect(await sharp(copy).metadata()).toMatchObject({ format: "webp", width: 2_000 });
  expect((await pixel(copy, 5, 5))[3]).toBe(0);
});

test.each(["jpeg", "png", "webp"] as const)(
  "a small %s is sent as it is, with no call to the binding",
  async (type) => {
    const image = await plain(2_000, 100).withMetadata({ orientation: 1 }).toFormat(type).toBuffer();
    const before = await binding();
    expect([(await send(image, `small.${type}`)).copy.equals(image), await binding()]).toEqual([true, before]);
  },
);

test("a copy that is still heavy is made smaller", async () => {
  const { copy } = await send(await textured(2_000, 1_500, 5).jpeg().toBuffer(), "gravel.jpg");
  expect(await sharp(copy).metadata()).toMatchObject({ width: 1_500 });
});

/** An AVIF image whose brands say HEIC. */
async function heic() {
  const image = await plain(64, 48).removeAlpha().avif().toBuffer();
  image.write("heic", 8);
  return image;
}

test("a small HEIC becomes a JPEG, and is not enlarged", async () => {
  const { file, copy } = await send(await heic(), "IMG_0001.HEIC");
  expect(file.mediaType).toBe("image/heic");
  expect(await sharp(copy).metadata()).toMatchObject({ format: "jpeg", width: 64, height: 48 });
});

test("while the binding fails, a JPEG is sent as it is", async () => {
  await binding(true);
  onTestFinished(() => binding(false));
  const photo = await plain(3_000, 100).jpeg().toBuffer();
  const { copy, result } = await send(photo, "photo.jpg");
  expect([copy?.equals(photo), result.removed]).toEqual([true, undefined]);
  expect(worker.logs.join()).toContain("turnlog.image_not_converted");
});

test("while the binding fails, a HEIC is named with the reason", async () => {
  await binding(true);
  onTestFinished(() => binding(false));
  const { copy, result } = await send(await heic(), "IMG_0001.HEIC");
  expect(copy).toBeUndefined();
  expect(result.removed).toMatchObject([
    { name: "IMG_0001.HEIC", reason: expect.stringContaining("not be converted") },
  ]);
  expect(JSON.stringify([result, provider.requests.at(-1).body])).not.toContain("SECRET");
});

test("after an outage of several turns, the model reads the HEIC", async () => {
  const before = await binding(true);
  onTestFinished(() => binding(false));
  const { chat } = await send(await heic(), "IMG_0001.HEIC");
  expect((await chat.ask("And now?")).removed).toHaveLength(1);
  await binding(false);
  expect((await chat.ask("Try again")).removed).toBeUndefined();
  await chat.ask("Thanks");
  expect(await sharp(received()[0]).metadata()).toMatchObject({ format: "jpeg" });
  expect(await binding()).toBe(before + 3);
  await chat.log();
});

test.each([
  ["ConversationObject, createApp", false],
  ["images", true],
])("whether a worker that imports %s has the bundle's code is %s", async (names, expected) => {
  const { outputFiles } = await build({
    stdin: { contents: `export { ${names} } from "turnlog/worker"`, resolveDir: "src" },
    tsconfig: "tsconfig.json",
    bundle: true,
    format: "esm",
    external: ["cloudflare:*", "node:*"],
    write: false,
  });
  expect(outputFiles[0].text.includes("src/worker/images/")).toBe(expected);
});
