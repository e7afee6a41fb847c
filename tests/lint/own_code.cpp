// A module for clang-tidy that keeps its checks to the project's code. They report on nothing else,
// but would first index all of LibTorch's headers, which takes five times as long as the rest.
#include <clang-tidy/ClangTidyCheck.h>
#include <clang-tidy/ClangTidyModule.h>

namespace {

using clang::ast_matchers::MatchFinder;

class OwnCode final : public clang::tidy::ClangTidyCheck {
 public:
  using ClangTidyCheck::ClangTidyCheck;

  // The unit is matched before anything in it is visited.
  void registerMatchers(MatchFinder* finder) override {
    finder->addMatcher(clang::ast_matchers::translationUnitDecl(), this);
  }

  void check(const MatchFinder::MatchResult& match) override {
    std::vector<clang::Decl*> own;
    for (clang::Decl* declaration : match.Context->getTranslationUnitDecl()->noload_decls()) {
      const clang::SourceLocation place = declaration->getLocation();
      if (place.isValid() && !match.SourceManager->isInSystemHeader(place))
        own.push_back(declaration);
    }
    match.Context->setTraversalScope(own);
  }
};

struct Module final : clang::tidy::ClangTidyModule {
  void addCheckFactories(clang::tidy::ClangTidyCheckFactories& factories) override {
    factories.registerCheck<OwnCode>("trainyard-own-code");
  }
};

const clang::tidy::ClangTidyModuleRegistry::Add<Module> kRegistration("trainyard", "");

}  // namespace
