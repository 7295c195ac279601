//! The custom resources that the roles work with.
