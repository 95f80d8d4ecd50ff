//! The outside services that the examples call.

use async_trait::async_trait;
use lambda_jobs::BoxError;

/// A payment provider, a warehouse and a mailer. Each `key` makes a call safe to repeat.
#[async_trait]
pub trait Shop: Send + Sync {
    /// Gives the charge's id.
    async fn charge(&self, cents: u64, key: &str) -> Result<String, BoxError>;
    /// Gives a charge back.
    async fn refund(&self, charge: &str, key: &str) -> Result<(), BoxError>;
    /// Sends an order out.
    async fn ship(&self, order: u64, key: &str) -> Result<(), BoxError>;
    /// Sets how many of a product are in stock.
    async fn set_stock(&self, product: &str, quantity: u32) -> Result<(), BoxError>;
    /// Writes to the shop's owner.
    async fn mail(&self, text: &str, key: &str) -> Result<(), BoxError>;
}

/// Only logs. It has a product for each way in which a call can go wrong: `down`, `slow` and `bug`.
pub(crate) struct DemoShop;

#[async_trait]
impl Shop for DemoShop {
    async fn charge(&self, cents: u64, key: &str) -> Result<String, BoxError> {
        tracing::info!(cents, "charged");
        Ok(format!("charge-{key}"))
    }

    async fn refund(&self, charge: &str, _: &str) -> Result<(), BoxError> {
        tracing::info!(charge, "refunded");
        Ok(())
    }

    async fn ship(&self, order: u64, _: &str) -> Result<(), BoxError> {
        tracing::info!(order, "shipped");
        Ok(())
    }

    async fn set_stock(&self, product: &str, _: u32) -> Result<(), BoxError> {
        match product {
            "down" => Err("the warehouse is down".into()),
            "slow" => std::future::pending().await,
            "bug" => panic!("the warehouse's client has a bug"),
            _ => Ok(()),
        }
    }

    async fn mail(&self, text: &str, _: &str) -> Result<(), BoxError> {
        tracing::info!(text, "mailed");
        Ok(())
    }
}
