// The wide paths with files that a bundle converts: photos with `images`, and workbooks with `documents`.
import assert from "node:assert/strict";
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { IncomingMessage } from "node:http";
import { convertV4MiniflareOptions, Miniflare } from "miniflare";
import { orders } from "../../test/documents/files.ts";
import { textured } from "../../test/images/pictures.ts";
import type { App } from "../app.ts";
import { PHOTO_BYTES } from "../script.ts";
import { compatibilityDate } from "../workerd.ts";
import type { Path } from "./paths.ts";
import { newId, turnWith, upload } from "./requests.ts";

const RESIZER = `export default {
  async fetch(request, env) {
    const { transform, output } = JSON.parse(request.headers.get("options"));
    return (await env.IMAGES.input(request.body).transform(transform).output(output)).response();
  },
};`;

/** Runs `work` while a worker on loopback serves miniflare's Images binding. */
async function withResizer<Result>(work: (port: string) => Promise<Result>): Promise<Result> {
  const options = { modules: true, script: RESIZER, compatibilityDate, images: { binding: "IMAGES" } };
  const miniflare = new Miniflare(convertV4MiniflareOptions({ ...options, host: "127.0.0.1", cf: false }));
  try {
    return await work((await miniflare.ready).port);
  } finally {
    await miniflare.dispose();
  }
}

/** Returns the text of the requests that the provider gets during `work`. */
async function sentDuring(work: () => Promise<unknown>): Promise<string> {
  const chunks: Buffer[] = [];
  const listen = (message: unknown): void => {
    const { request } = Object(message);
    if (request instanceof IncomingMessage) request.on("data", (chunk) => chunks.push(chunk));
  };
  subscribe("http.server.request.start", listen);
  await work().finally(() => unsubscribe("http.server.request.start", listen));
  return Buffer.concat(chunks).toString();
}

const photos: Promise<Buffer<ArrayBuffer>>[] = [];

/** A JPEG of 12 megapixels with detail in every part, padded to the size of the other paths' photos. */
function photo(index: number): Promise<Buffer<ArrayBuffer>> {
  photos[index] ??= textured(4_032, 3_024, 24, index + 1)
    .jpeg({ quality: 96 })
    .toBuffer()
    .then((jpeg) => {
      assert(jpeg.length <= PHOTO_BYTES && jpeg.length > 0.9 * PHOTO_BYTES, `A photo has ${jpeg.length} bytes`);
      return Buffer.concat([jpeg], PHOTO_BYTES);
    });
  return photos[index];
}

const PHOTO_REPLY = { deltas: 20, contextWindow: 4_000_000 };

/** A conversation of three turns, of which the first `count` have a photo each. */
async function withPhotos(app: App, kind: string, count: number): Promise<string> {
  const id = newId(kind);
  for (let turn = 0; turn < 3; turn++) {
    const attachments = turn < count ? [await upload(app, id, "photo.jpg", await photo(turn))] : [];
    await turnWith(app, id, PHOTO_REPLY, { attachments });
  }
  return id;
}

function textAfterPhotos(id: string, how: string, start: (app: App, count: number) => Promise<string>): Path {
  const prepare: Path["prepare"] = async (app, size) => {
    const conversation = await start(app, size);
    return () => turnWith(app, conversation, PHOTO_REPLY);
  };
  return {
    id,
    title: `a text turn after three others, ${how}: photos`,
    sizes: [0, 3],
    prepare,
    async figures(app, size) {
      const sent = await sentDuring(await prepare(app, size));
      assert.equal(sent.split("data:image/jpeg;base64,/9j/").length - 1, size, "The request lacks a photo");
      return { [`MB sent by a text turn, ${how}: photos`]: sent.length / 1e6 };
    },
  };
}

export const convertedPhotoPaths: Path[] = [
  textAfterPhotos("photo-originals", "without `images`", (app, count) => withPhotos(app, "plain", count)),
  textAfterPhotos("photo-images", "with `images`", (app, count) =>
    withResizer((port) => withPhotos(app, `images.${port}`, count)),
  ),
];

/** Each user uploads a workbook and asks about it. The provider has to get its first row from each. */
function sendWorkbooks(app: App, users: number, rows: number): () => Promise<void> {
  const workbook = new Uint8Array(orders(rows));
  const send = async (id: string): Promise<unknown> => {
    const attachments = [await upload(app, id, "orders.xlsx", workbook)];
    return turnWith(app, id, { deltas: 20, contextWindow: 128_000 }, { attachments });
  };
  return async () => {
    const sent = await sentDuring(() => Promise.all(Array.from({ length: users }, () => send(newId("documents")))));
    assert.equal(sent.match(/id\W+date\W+region\W+customer/g)?.length, users, "A workbook was not read");
  };
}

const ROWS_IN_5_MB = 95_000;

export const workbookPaths: Path[] = [
  {
    id: "xlsx-users",
    title: "a 5 MB .xlsx each: users at once",
    sizes: [5, 50],
    once: true,
    prepare: async (app, size) => sendWorkbooks(app, size, ROWS_IN_5_MB),
  },
  {
    id: "xlsx-rows",
    title: "five users at once with an .xlsx each: rows",
    sizes: [ROWS_IN_5_MB / 10, ROWS_IN_5_MB],
    once: true,
    prepare: async (app, size) => sendWorkbooks(app, 5, size),
  },
];
