import type { CommandDefinition } from "../../kernel/commands/definition.ts";
import { dispatch } from "../../kernel/commands/dispatch.ts";
import type { Conversation } from "../../kernel/conversation.ts";
import { FileInput } from "../../kernel/events/inputs.ts";
import { parsePart } from "../../kernel/events/parse.ts";
import type { Attachment, NewFile, User } from "../../kernel/events/values.ts";

/** The input holds a stream and not JSON, so this command has no name in the table, and hosts call `upload`. */
const uploadCommand: CommandDefinition<NewFile, Attachment> = {
  access: "write",
  async run(conversation, file, { user }) {
    const { mediaType, name } = parsePart(FileInput, { mediaType: file.mediaType, name: file.name });
    // The limits on files are the agent's.
    await conversation.loadAgent();
    return conversation.files.upload({ ...file, mediaType, name }, user);
  },
};

/** Stores a file for a message that is still to come. */
export function upload(conversation: Conversation, file: NewFile, user: User | undefined): Promise<Attachment> {
  return dispatch(conversation, uploadCommand, file, user);
}
