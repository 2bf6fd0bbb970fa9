// A file on its way from a Worker into its conversation.

import { TurnlogError } from "../../../common/error.ts";
import type { Conversation } from "../../../kernel/conversation.ts";
import { jsonResponse } from "../../../protocols/port.ts";
import { Gate } from "../gate.ts";
import { Incoming } from "../incoming.ts";
import { UPLOAD_HEADER, UPLOAD_PREFIX, type UploadRequest } from "../wire.ts";
import { FILE_ROW_BYTES } from "./file-stores.ts";

/** An upload holds one row, however large it is. It may take minutes, so it does not share a gate with messages. */
const uploads = new Gate();

export async function receiveUpload(
  request: Request,
  owner: string,
  open: (request: UploadRequest) => Promise<Conversation>,
): Promise<Response> {
  const upload: UploadRequest = JSON.parse(decodeURIComponent(request.headers.get(UPLOAD_HEADER) ?? ""));
  const { mediaType, name, size, user, copy } = upload;
  const body = new Incoming(request.body ?? new Blob([]).stream(), size);
  try {
    body.place = await uploads.enter(user?.id ?? owner, FILE_ROW_BYTES);
    const data = new ReadableStream<Uint8Array>(
      {
        async pull(controller) {
          const skipped = Math.max(0, UPLOAD_PREFIX.length - body.bytes);
          const piece = await body.next();
          const received = body.bytes - UPLOAD_PREFIX.length;
          if (size !== undefined && (piece ? received > size : received < size))
            throw new TurnlogError("invalid_request", `The file does not have its stated size of ${size} bytes.`);
          if (piece) controller.enqueue(piece.slice(skipped));
          else controller.close();
        },
      },
      { highWaterMark: 0 },
    );
    const conversation = await open(upload);
    return jsonResponse(await conversation.upload({ mediaType, name, size, data }, user, copy));
  } catch (error) {
    await body.discard();
    throw error;
  } finally {
    body.place?.leave();
  }
}
