// A file on its way from a Worker into its conversation.

import { TurnlogError } from "../../../common/error.ts";
import { upload } from "../../../features/files/upload.ts";
import { copyFile } from "../../../features/fork/copy.ts";
import type { Conversation } from "../../../kernel/conversation.ts";
import { jsonResponse } from "../../../protocols/port.ts";
import { bodySemaphore, Incoming } from "../incoming.ts";
import { UPLOAD_HEADER, type UploadRequest } from "../wire.ts";
import { FILE_ROW_BYTES } from "./file-stores.ts";

/** An upload holds one row, however large it is. It may take minutes, so it does not share a semaphore with messages. */
const uploads = bodySemaphore();

export async function receiveUpload(
  request: Request,
  owner: string,
  open: (request: UploadRequest) => Promise<Conversation>,
): Promise<Response> {
  const header: UploadRequest = JSON.parse(decodeURIComponent(request.headers.get(UPLOAD_HEADER) ?? ""));
  const { mediaType, name, size, user, copy } = header;
  const body = new Incoming(request.body ?? new Blob([]).stream(), size);
  let release: (() => void) | undefined;
  try {
    release = body.hold(await uploads.acquire(user?.id ?? owner, FILE_ROW_BYTES));
    const data = new ReadableStream<Uint8Array>(
      {
        async pull(controller) {
          const piece = await body.next();
          if (size !== undefined && (piece ? body.bytes > size : body.bytes < size))
            throw new TurnlogError("invalid_request", `The file does not have its stated size of ${size} bytes.`);
          if (piece) controller.enqueue(piece.slice());
          else controller.close();
        },
      },
      { highWaterMark: 0 },
    );
    const conversation = await open(header);
    const file = { mediaType, name, size, data };
    return jsonResponse(await (copy ? copyFile(conversation, file, copy) : upload(conversation, file, user)));
  } catch (error) {
    await body.discard();
    throw error;
  } finally {
    release?.();
  }
}
