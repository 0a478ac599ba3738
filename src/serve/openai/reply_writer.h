// What turns a language model's reply into a body, or into server-sent events.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "serve/openai/chat_request.h"

namespace tachy::serve {

// Writes the answer to one request: `whole`, or else `opening`, any number of `piece`, and `closing` or `failure`.
class ReplyWriter {
 public:
  ReplyWriter() = default;
  ReplyWriter(const ReplyWriter&) = delete;
  ReplyWriter& operator=(const ReplyWriter&) = delete;
  virtual ~ReplyWriter() = default;

  virtual std::string whole(const tachy::Reply& reply) = 0;

  virtual std::string opening() = 0;
  virtual std::string piece(const ReplyPiece& piece) = 0;
  virtual std::string closing(const tachy::Reply& reply) = 0;
  virtual std::string failure(const ApiError& error) = 0;
};

// For a chat or a text completion.
std::unique_ptr<ReplyWriter> completion_writer(const Delivery& delivery, std::string model);
std::unique_ptr<ReplyWriter> responses_writer(const Delivery& delivery, std::string model);

// The prefix, and 24 random hexadecimal digits.
std::string new_id(std::string_view prefix);

}  // namespace tachy::serve
