// The bodies and the server-sent events that OpenAI's clients expect.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

#include "serve/openai/chat_request.h"
#include "serve/openai/image_request.h"
#include "serve/transport/bodies.h"

namespace tachy::serve {

// Writes the answer to one request: `whole`, or else `opening`, any number of `piece`, and `closing`.
class ReplyWriter {
 public:
  ReplyWriter(Delivery delivery, std::string model);

  [[nodiscard]] std::string whole(const tachy::Reply& reply) const;

  [[nodiscard]] std::string opening() const;
  [[nodiscard]] std::string piece(const ReplyPiece& piece) const;
  [[nodiscard]] std::string closing(const tachy::Reply& reply) const;

 private:
  using Json = nlohmann::ordered_json;

  [[nodiscard]] Json completion(Json choices) const;
  [[nodiscard]] Json choices(Json message, Json finish_reason) const;
  [[nodiscard]] Json tool_calls(const tachy::Reply& reply) const;

  Delivery delivery_;
  std::string model_;
  std::string id_;
  int64_t created_;
};

std::string images_body(const ImageOrder& order, const std::vector<GeneratedImage>& images);

// Ends a stream whose status has been sent already.
std::string error_event(const ApiError& error);

// `created` is in seconds since 1970.
std::string model_body(const std::string& name, int64_t created);
std::string model_list_body(const std::string& name, int64_t created);

}  // namespace tachy::serve
