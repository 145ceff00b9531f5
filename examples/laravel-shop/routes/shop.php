<?php

use App\Shop;
use Illuminate\Support\Facades\Route;

// One spelling for each id, since "01" and "1" would be two locks on one row.
Route::pattern('goods', '[1-9][0-9]{0,8}');
Route::pattern('user', '[1-9][0-9]{0,8}');
Route::pattern('order', '[1-9][0-9]{0,8}');

Route::post('/buy/{goods}/{user}', [Shop::class, 'buy']);

// A second click while the first is still paying gets 409.
Route::post('/pay/{order}', [Shop::class, 'pay'])->middleware('baton:pay:{order}');
