// The Jinja that chat templates are written in, in the environment that transformers gives them.
//
// A template either gives Jinja's text or fails, naming the line and the cause. It can read nothing but its variables
// and the clock.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "io/jinja/value.h"

namespace tachy::io::jinja {

struct Syntax;

using Variables = std::map<std::string, Value, std::less<>>;

class Template {
 public:
  // Throws for bad syntax, and for any tag, filter, test, method or function that is not supported. Errors call the
  // template `name`.
  Template(std::string_view source, std::string name);

  // The template's own text is markup, and the variables' text keeps its marks. Any thread may call it at any time.
  [[nodiscard]] Text render(const Variables& variables, const Limits& limits = {}) const;

  [[nodiscard]] const std::string& name() const { return name_; }
  // Its strings, and the text between its tags.
  [[nodiscard]] const std::vector<std::string>& literals() const;
  [[nodiscard]] bool mentions(std::string_view variable) const;

 private:
  std::string name_;
  std::shared_ptr<const Syntax> syntax_;
};

}  // namespace tachy::io::jinja
