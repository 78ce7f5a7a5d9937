apiVersion: v2
name: shop
description: An ordinary application, which names no class, address or controller
version: 1.0.0
