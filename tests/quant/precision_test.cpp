#include "quant/precision.h"

#include <gtest/gtest.h>

namespace tachy {
namespace {

TEST(Precisions, HaveTheFormatsThatTheirNamesSay) {
  const auto named = [](std::string_view name) { return precision_named(name, "the precision"); };
  EXPECT_EQ(named("fp32"), Precision{});
  EXPECT_EQ(named("bf16"), Precision{DType::bf16});
  for (const auto& [name, format] : {std::pair{"fp8", Format::fp8}, {"int8", Format::int8}}) {
    EXPECT_EQ(named(name), (Precision{DType::bf16, format, format}));
    EXPECT_EQ(precision_name(precision_of(format)), name);
  }
  for (const auto& [name, format] :
       {std::pair{"mxfp8", Format::mxfp8}, {"nvfp4", Format::nvfp4}, {"mxfp4", Format::mxfp4}}) {
    EXPECT_EQ(named(name), (Precision{DType::bf16, format}));
    EXPECT_EQ(named(std::string(name) + "-simulated"), (Precision{DType::bf16, format, format}));
    EXPECT_EQ(precision_name(precision_of(format)), name);
  }
  for (const std::string_view name : kPrecisionNames) EXPECT_EQ(is_simulated(named(name)), name.ends_with("simulated"));
}

}  // namespace
}  // namespace tachy
