<?php

namespace App;

use Illuminate\Support\ServiceProvider;

final class ShopServiceProvider extends ServiceProvider
{
    public function boot(): void
    {
        $this->loadRoutesFrom(base_path('routes/shop.php'));
        $this->commands([OpenShop::class]);
    }
}
