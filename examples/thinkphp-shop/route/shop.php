<?php

use think\facade\Route;

// One spelling for each id, since "01" and "1" would be two locks on one row.
Route::pattern(array_fill_keys(['goods', 'user', 'order'], '[1-9][0-9]{0,8}'));

Route::post('buy/:goods/:user', 'Shop/buy');

// A second click while the first is still paying gets 409.
Route::post('pay/:order', 'Shop/pay')->middleware('baton', 'pay:{order}');
